"""Makes an ordinary workload of a call: a TOML document, the function's modules, and two small generated ones."""

import sys
from pathlib import Path
from typing import Any

import tomli_w

from tunefleet.autotuning.arrays import ALIGNMENT
from tunefleet.autotuning.buffers import Buffer, buffers_of, require_faithful
from tunefleet.autotuning.copies import Copies, answers_of, end_of, require_some_input, start_of
from tunefleet.autotuning.reference_reads import noting_reads
from tunefleet.autotuning.request import Options, Request, Roles
from tunefleet.workloads.model import Workload
from tunefleet.workloads.readers.load import restore_workload

FOUND = "_found"
"""The output of a survey."""

_KERNEL = """{search_path}from tunefleet.autotuning.in_child import Launcher as _Launcher
from tunefleet.autotuning.survey import survey as _survey
{imports}
_LAUNCHER = _Launcher(
    function={function},
    library={library!r},
    views={views!r},
    values={{{values}}},
    by_position={by_position!r},
    options={options},
)


def launch({buffers}{parameters}):
    _LAUNCHER.launch(({buffers}), ({parameters}))


def survey({buffers}_found, {parameters}):
    _survey(_LAUNCHER, ({buffers}), ({parameters}), _found)
"""


class CallWorkloads:
    """The workloads of one call. They can be run until `close`."""

    def __init__(self, request: Request, options: Options) -> None:
        self.buffers = buffers_of(request.call)
        self._request = request
        self._call = request.call
        self._wishes = request.wishes
        self._copies = Copies()
        self._modules = {"kernel.py": self._kernel_text(options), **request.parcel.files}

    def close(self) -> None:
        self._copies.close()

    def for_lookup(self, options: Options) -> Workload:
        """Return one that a store can be asked with. Nothing is copied for it, so it must not be run."""
        return self._workload(options, "launch", [self._table(buffer, "inout") for buffer in self.buffers], {})

    def for_survey(self, options: Options) -> Workload:
        data: dict[str, str] = {}
        tables = [self._filled_table(buffer, "in", self._request.roles, data) for buffer in self.buffers]
        tables.append({"name": FOUND, "type": "int32", "shape": [len(self.buffers)], "access": "out"})
        return self._workload(options, "survey", tables, data)

    def for_tuning(self, options: Options, roles: Roles) -> Workload:
        require_faithful(self._call, [*roles.written, *self._wishes.scratch])
        data: dict[str, str] = {}
        tables = []
        for buffer in self.buffers:
            if buffer.is_one_array and buffer.has_any(roles.filled):
                tables.append(self._table(buffer, "out"))
            elif buffer.has_any(roles.written):
                tables.append(self._filled_table(buffer, "inout", roles, data))
            elif buffer.has_any(self._wishes.scratch):
                tables.append(self._filled_table(buffer, "inout", roles, data) | {"check": False})
            else:
                tables.append(self._filled_table(buffer, "in", roles, data))
        if self._wishes.reference:
            require_some_input(self._request, roles)
            data["answers"] = self._answers(roles)
        return self._workload(options, "launch", tables, data)

    def _table(self, buffer: Buffer, access: str) -> dict[str, Any]:
        table = {"name": buffer.name, "type": buffer.type, "shape": [buffer.size], "access": access}
        return table if self._call.gpu else table | {"align": ALIGNMENT}

    def _filled_table(self, buffer: Buffer, access: str, roles: Roles, data: dict[str, str]) -> dict[str, Any]:
        """`data` gets the code of its fill function."""
        data[f"fill_{buffer.name}"] = self._copies.code_for(start_of(buffer, self._call, roles))
        return self._table(buffer, access) | {"fill": f"data.py:fill_{buffer.name}"}

    def _answers(self, roles: Roles) -> str:
        written = [buffer for buffer in self.buffers if buffer.has_any(roles.written)]
        names = [[name for name in buffer.views if name in roles.written] for buffer in written]
        with noting_reads(self._request.version) as reads:
            answers = answers_of(self._request, names)
        codes = {each.name: self._copies.code_for(end_of(each, self._call, roles, answers)) for each in written}
        items = ", ".join(f"{name!r}: {code}" for name, code in codes.items())
        return f"made_from({reads.data_files!r}, {{{items}}})"

    def _workload(
        self, options: Options, function: str, arguments: list[dict[str, Any]], data: dict[str, str]
    ) -> Workload:
        wishes = self._wishes
        check = {
            "rtol": wishes.rtol,
            "atol": wishes.atol,
            "reference": "data.py:answers" if "answers" in data else None,
        }
        parameters = {name: list(labels) for name, labels in options.items()}
        document = {
            "name": wishes.name,
            "call_of": self._request.version,
            "kernel": {"source": "kernel.py", "function": function, "arrays": self._call.library},
            "problem": self._call.problem,
            "space": {"parameters": parameters, "constraints": list(wishes.constraints)},
            "arguments": arguments,
            "check": {key: value for key, value in check.items() if value is not None},
        }
        functions = [f"\n\ndef {name}():\n    return {code}\n" for name, code in data.items()]
        texts = self._modules | {
            "workload.toml": tomli_w.dumps(document),
            "data.py": "".join(["from tunefleet.autotuning.in_child import made_from, read_copy\n", *functions]),
        }
        return restore_workload({name: text.encode() for name, text in texts.items()}, "workload.toml", wishes.name)

    def _kernel_text(self, options: Options) -> str:
        call = self._call
        parcel = self._request.parcel
        values = [
            f"{name!r}: {parcel.code_for(value, f'{call.subject}: the argument {name}')}"
            for name, value in call.values.items()
            if name not in call.layouts
        ]
        options_code = parcel.code_for(list(options.values()), f"{call.subject}: a config")
        folders = [str(Path(folder).absolute()) for folder in sys.path]
        return _KERNEL.format(
            search_path=f"import sys\n\nsys.path += {folders!r}\n" if parcel.imports_own_code else "",
            imports=parcel.take_imports(),
            function=self._request.function,
            library=call.library,
            views=[{name: tuple(view) for name, view in buffer.views.items()} for buffer in self.buffers],
            values=", ".join(values),
            by_position=call.by_position,
            options=options_code,
            buffers="".join(f"{buffer.name}, " for buffer in self.buffers),
            parameters="".join(f"{name}, " for name in options),
        )
