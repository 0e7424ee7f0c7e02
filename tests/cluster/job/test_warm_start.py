"""A model asks for hints in a thread of its own."""

import threading
from types import SimpleNamespace

from tunefleet.cluster.job.warm_start import WarmStart
from tunefleet.search.strategies.hints import Hint


def test_a_study_may_enrol_while_another_asks_for_hints(monkeypatch):
    warm_start = WarmStart(None, fresh=True)

    def enrol(size):
        setup = SimpleNamespace(instance=SimpleNamespace(problem={"n": size}), device_class="alpha", fingerprint=size)
        results = Hint("")
        results.results += [({"V": value}, 1.0) for value in range(50)]
        return warm_start.enrol(setup, results)

    hints = enrol(1)
    enrol(2)
    joining = threading.Thread(target=enrol, args=[4])
    real_near = warm_start._near

    def near_while_one_joins(own):
        for offer in real_near(own):
            if not joining.ident:
                joining.start()
                joining.join(0.2)
            yield offer

    monkeypatch.setattr(warm_start, "_near", near_while_one_joins)
    assert len(hints()) == 1
    joining.join()
    assert len(hints()) == 2
