import json
import logging

from updater.cli.output import print_json, print_json_array
from updater.logs.lines import JsonLines, event

CONTROLS = "\x1b\x7f\x80\x9b\u202e\u2066\u2028\u200f"


def test_json_output_and_log_lines_escape_what_a_terminal_acts_on_and_keep_the_value(capsys):
    for text in ("\x7f", f"Żółw \\{CONTROLS} 🐢"):
        value = {text: text}
        print_json(value)
        single = capsys.readouterr().out
        print_json_array([value])
        array = capsys.readouterr().out
        line = JsonLines("test", "shop").format(logging.makeLogRecord({"msg": text, **event("unsync", mirror=value)}))
        assert json.loads(single) == json.loads(array)[0] == json.loads(line)["mirror"] == value
        assert not set(single + array + line) & set(CONTROLS)
    assert "Żółw" in single
