"""Calls a scenario's load, and then its infer."""

import os
import pkgutil
import sys

from kernelgate.probes.common import Exchange, describe_error, enter_project, settle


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
    # An engine's threads and workers would keep this process from ending.
    sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
