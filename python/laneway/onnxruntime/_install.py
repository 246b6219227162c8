"""Puts the drop-in under the name onnxruntime."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from laneway.onnxruntime import _real, capi
from laneway.onnxruntime._errors import warn


def install() -> None:
    """Makes later `import onnxruntime` statements in this process get the drop-in. A second call does nothing.

    Tools such as onnxruntime.quantization still come from the real package.
    """
    if getattr(sys.modules.get("onnxruntime"), "capi", None) is capi:
        return
    if importers := _importers():
        warn(f"onnxruntime was imported before install(); these modules go on using it: {', '.join(importers)}")

    drop_in = sys.modules["laneway.onnxruntime"]
    spec = ModuleSpec("onnxruntime", None, origin=(_real.package or drop_in).__file__, is_package=True)
    spec.submodule_search_locations = [] if _real.package is None else list(_real.package.__path__)
    spec.has_location = True
    module = importlib.util.module_from_spec(spec)
    vars(module).update({name: getattr(drop_in, name) for name in (*drop_in.__all__, "__doc__")})

    # The tools are imported anew, and so get the drop-in.
    for name in list(sys.modules):
        if name.startswith("onnxruntime.") and not name.startswith("onnxruntime.capi."):
            del sys.modules[name]
            vars(module).pop(name.split(".")[1], None)
    sys.modules["onnxruntime"] = module
    sys.modules["onnxruntime.capi"] = vars(module)["capi"] = capi
    vars(module)["__all__"] = [name for name in drop_in.__all__ if name in vars(module)]
    for name in capi.__all__:
        sys.modules[f"onnxruntime.capi.{name}"] = getattr(capi, name)


def _importers() -> list[str]:
    """The program's modules that hold the real package, or its class of sessions."""
    if _real.package is None:
        return []
    real = {id(_real.package), id(_real.package.InferenceSession)}
    return [
        name
        for name, module in list(sys.modules.items())
        # Looking into a lazy module, which is of a subclass, would load it.
        if type(module) is ModuleType
        and name.partition(".")[0] not in ("laneway", "onnxruntime")
        and not real.isdisjoint(map(id, list(vars(module).values())))
    ]
