from click.testing import CliRunner

from addonmgr.cli.main import main


def test_no_commands_summary_is_cut_off_at_80_columns():
    commands = CliRunner().invoke(main, ["--help"], terminal_width=78).output.partition("Commands:")[2]
    assert "rollback" in commands and "..." not in commands
