"""Everything that relies on the insides, or on the version, of another library.

A file is named for the library and the subject. Its contract test, in tests/compat/, fails when
the library changes. Import only the file that you need: some must stay free of Dask or XGBoost.
"""
