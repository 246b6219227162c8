"""Triton's two clients behind one interface."""

import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


class Client:
    """Either of the two, with the answers of gRPC as dictionaries too."""

    def __init__(self, server, protocol, **options):
        self.is_http = protocol == "http"
        self.module = getattr(tritonclient, protocol)
        self.triton = self.module.InferenceServerClient(server.urls[protocol], **options)

    def get(self, what, *arguments):
        return getattr(self.triton, f"get_{what}")(*arguments, **({} if self.is_http else {"as_json": True}))

    def inputs(self, arrays):
        inputs = [self.module.InferInput(name, a.shape, np_to_triton_dtype(a.dtype)) for name, a in arrays.items()]
        for given, array in zip(inputs, arrays.values(), strict=True):
            given.set_data_from_numpy(array)
        return inputs

    def infer(self, model, arrays, **options):
        return self.triton.infer(model, self.inputs(arrays), **options)

    def refuses(self, statuses, message):
        """`statuses` are HTTP's and gRPC's."""
        status = str(statuses[0]) if self.is_http else f"StatusCode.{statuses[1]}"
        return pytest.raises(InferenceServerException, match=message, check=lambda error: error.status() == status)


INVALID = (400, "INVALID_ARGUMENT")
NOT_FOUND = (404, "NOT_FOUND")
