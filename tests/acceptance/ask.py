"""Puts the questions to this machine's CUDA driver, each in a process of its own, and writes its answers.

Those that differ from answers.json are marked. A test holds the stand-in to that file, so commit a real driver's
answers in its place.
"""

import argparse
import json
import sys
from pathlib import Path

from bench import NoAnswerError, in_own_process
from questions import QUESTIONS

from tunefleet.backends.gpu.cuda import CudaDriver
from tunefleet.backends.gpu.nvrtc import Nvrtc

COMMITTED = Path(__file__).with_name("answers.json")


def first_device():
    return CudaDriver().devices(Nvrtc().version)[0]


def ask(question):
    notes = {}
    answers = question(notes)
    return answers, notes


def objections(answers, committed):
    """Return a line for each answer that is false, or that is not the committed one."""
    lines = []
    for name in answers | committed:
        if name not in answers or name not in committed:
            lines.append(f"DIFFERS  {name}: only one side has an answer")
        elif answers[name] is False:
            lines.append(f"FALSE    {name}")
        elif None not in (answers[name], committed[name]) and answers[name] != committed[name]:
            lines.append(f"DIFFERS  {name}: {answers[name]}, and not {committed[name]}")
    return lines


def ask_all(output, names, committed):
    """Return the names of the questions that have met an objection."""
    device = in_own_process(first_device)
    is_hardware = "stand-in" not in device.facts.name.lower()
    source = "The stand-in's own answers, unchecked on hardware"
    if is_hardware:
        source = f"{device.facts.name} ({device.facts.arch}), {device.driver}"
    print(f"From: {source}\nCompared with: {committed['source']}")
    record = {"source": source, "answers": {}, "notes": {}}
    faulty = []
    for name in names:
        try:
            answers, notes = in_own_process(ask, QUESTIONS[name])
        except NoAnswerError as error:
            print(f"{name}: NO ANSWER\n{error}", flush=True)
            faulty.append(name)
            continue
        record["answers"][name] = answers
        lines = objections(answers, committed["answers"].get(name, {}))
        if lines:
            faulty.append(name)
        if is_hardware and notes:  # The stand-in's measurements mean nothing.
            record["notes"][name] = notes
            lines.append(json.dumps(notes))
        print(name, *lines, sep="\n    ", flush=True)
        output.write_text(json.dumps(record, indent=2) + "\n")
    return faulty


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the JSON file to write")
    parser.add_argument("--only", action="append", choices=QUESTIONS, help="a question to ask; by default, all")
    parser.add_argument("--against", type=Path, default=COMMITTED, help="the answers to compare with")
    options = parser.parse_args()
    committed = json.loads(options.against.read_text())
    try:
        faulty = ask_all(options.output, options.only or list(QUESTIONS), committed)
    except NoAnswerError as error:
        sys.exit(f"No GPU can be asked: {str(error).splitlines()[-1]}")
    if faulty:
        sys.exit(f"Not as believed: {', '.join(faulty)}")


if __name__ == "__main__":
    main()
