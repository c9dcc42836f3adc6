import pkgutil

import orchestrator


def test_no_module_or_folder_has_a_public_name():
    """Importing `orchestrator.train`, a folder, would put it in the place of the function."""
    children = {module.name for module in pkgutil.iter_modules(orchestrator.__path__)}
    assert "training" in children
    assert children & set(orchestrator.__all__) == set()
