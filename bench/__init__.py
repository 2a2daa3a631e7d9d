import sys

SEMLINK = (sys.executable, "-c", "from semlink.cli.main import main; main()")
"""The `semlink` command, in a process of its own. Its script need not be on the path."""
