"""Submits a job over gRPC and waits for it. The controller describes its own messages, so nothing is compiled.

    pip install grpcio grpcio-reflection grpcio-health-checking
    python3 examples/client.py SOCKET COMMAND [ARG...]
"""

import os
import sys
import uuid

import grpc
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

socket, *command = sys.argv[1:]
# The kernel tells the controller who is calling. The authority would otherwise be the socket's path.
channel = grpc.insecure_channel(f"unix:{socket}", [("grpc.default_authority", "localhost")])
health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service="ttcc.v1.Scheduler"))
assert health.status == health.SERVING
scheduler = DescriptorPool(ProtoReflectionDescriptorDatabase(channel)).FindServiceByName("ttcc.v1.Scheduler")


def call(name, /, **fields):
    method = scheduler.methods_by_name[name]
    request, reply = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
    send = channel.unary_unary(f"/{scheduler.full_name}/{name}", request.SerializeToString, reply.FromString)
    return send(request(**fields))


submitted = call(
    "Submit",
    token=uuid.uuid4().bytes,  # Sent again with this token, it is still one job.
    name="from-python",
    resources={"nodes": 1, "tasks_per_node": 1},
    time_limit_ms=600_000,
    program={
        "arguments": [os.fsencode(word) for word in command],
        "environment": [name + b"=" + value for name, value in os.environb.items()],
        "directory": os.getcwd(),
        "submit_directory": os.getcwd(),
        "umask": 0o022,
    },
)
job = call("WaitJob", id=submitted.id).job
state = job.DESCRIPTOR.fields_by_name["state"].enum_type.values_by_number[job.state].name
print(f"job {job.id} {state.removeprefix('JOB_STATE_')}")
