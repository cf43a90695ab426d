"""Calls a scenario's load, and then its infer."""

import pkgutil
import sys

from kernelgate.probes.common import Exchange, describe_error, enter_project, leave, settle


def main() -> None:
    exchange = Exchange()
    request = exchange.request
    try:
        enter_project(request)
        load, infer = (pkgutil.resolve_name(request[name]) for name in ("load", "infer"))
        exchange.answer(stage="load")
        loaded = load(*request["args"])
        settle()
        if link := sys.modules.get("kernelgate_guest.link"):
            link.ask("loaded")
        print(request["divider"], flush=True)
        exchange.answer(stage="infer")
        infer(loaded)
        settle()
    except (Exception, SystemExit) as error:
        exchange.answer(**describe_error(error))
    else:
        exchange.answer(done=True)
    leave()
