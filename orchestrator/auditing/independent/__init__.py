"""The independent check, which proves recorded trees from the rows and has XGBoost grow nothing.

`rank.py` goes through the rounds, with the gradients that training had. `pages.py` holds the rows
as bin codes, and `routing.py` sends them down a tree. `gains.py` works out what each node's rows
allow, and `judge.py` compares that with the tree. `ties.py` knows which of equal splits XGBoost
takes. `columns.py` decides which features count, and `luck.py` whether their draws were random.
"""
