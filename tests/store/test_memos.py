import shutil
from pathlib import Path

import orchestrator
from orchestrator.store.memos import code_digest


def test_a_change_to_any_source_file_changes_the_key(tmp_path):
    original = Path(orchestrator.__file__).parent
    package = shutil.copytree(original, tmp_path / "copy", ignore=shutil.ignore_patterns("*.pyc"))
    digests = [code_digest.__wrapped__(package)]
    assert digests == [code_digest()]
    (package / "tables/new/deeper").mkdir(parents=True)
    for name in ("exact/hashing.py", "store/chunks.py", "tables/new/deeper/reader.py"):
        with (package / name).open("a") as file:
            file.write("# changed\n")
        digests.append(code_digest.__wrapped__(package))
    assert len(set(digests)) == 4
