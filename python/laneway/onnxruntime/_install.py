"""Puts the drop-in under the name onnxruntime."""

import importlib.util
import sys
from importlib.machinery import ModuleSpec

from laneway.onnxruntime import _real, capi
from laneway.onnxruntime._errors import warn


def install() -> None:
    """Makes later `import onnxruntime` statements in this process get the drop-in. A second call does nothing.

    Tools such as onnxruntime.quantization still come from the real package.
    """
    previous = sys.modules.get("onnxruntime")
    if getattr(previous, "capi", None) is capi:
        return
    if previous is not None:
        warn("onnxruntime was imported before install(); the modules that imported it go on using ONNX Runtime")
    _real.loaded_extension()

    drop_in = sys.modules["laneway.onnxruntime"]
    package = _real.folder()
    spec = ModuleSpec("onnxruntime", None, origin=drop_in.__file__, is_package=True)
    spec.submodule_search_locations = [] if package is None else [str(package)]
    module = importlib.util.module_from_spec(spec)
    vars(module).update({name: getattr(drop_in, name) for name in (*drop_in.__all__, "__doc__", "__file__")})

    for name in list(sys.modules):
        if name.startswith("onnxruntime."):
            del sys.modules[name]
    sys.modules["onnxruntime"] = module
    sys.modules["onnxruntime.capi"] = capi
    for name in capi.__all__:
        sys.modules[f"onnxruntime.capi.{name}"] = getattr(capi, name)
