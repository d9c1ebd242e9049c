"""Run one check in this process: `python -m protosweep.selftests CHECK FOLDER`. Its finding is the last line."""

import sys
from pathlib import Path

from protosweep.selftests.checks import CHECKS, NotPossibleError
from protosweep.selftests.report import SKIPPED_STATUS
from protosweep.selftests.samples import Samples

if __name__ == "__main__":
    try:
        print(CHECKS[sys.argv[1]](Samples(Path(sys.argv[2]))))
    except NotPossibleError as error:
        print(error)
        sys.exit(SKIPPED_STATUS)
