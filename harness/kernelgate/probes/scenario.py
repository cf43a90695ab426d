"""Calls a scenario's load, and then its infer."""

import pkgutil

from kernelgate.probes import running_guest
from kernelgate.probes.ipc.child import Exchange, enter_project, leave, settle
from kernelgate.probes.ipc.messages import SCENARIO, Stage


def main() -> None:
    exchange = Exchange(SCENARIO)
    request = exchange.request

    def reach(stage: Stage) -> None:
        exchange.answer.reached = stage
        exchange.stage(stage)

    try:
        enter_project(request.wheel, request.project)
        load, infer = map(pkgutil.resolve_name, (request.load, request.infer))
        reach("load")
        loaded = load(*request.args)
        settle()
        running_guest.note_scenario_loaded()
        print(request.divider, flush=True)
        reach("infer")
        infer(loaded)
        settle()
        reach("done")
    except (Exception, SystemExit) as error:
        exchange.fail(error)
    leave()
