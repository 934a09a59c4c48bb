"""Print the manifests that run a popscale command through the Dask operator.

    python deploy/kubernetes/manifests.py --image IMAGE --workers 16 -- \\
        fit s3://bucket/cohort.zarr -k 8 -o s3://bucket/results | kubectl apply -f -

They are a DaskJob and a Secret with new TLS keys, so pipe them to kubectl rather than keep them.
"""

import argparse
from pathlib import Path

from dask.utils import parse_bytes
from distributed import Security
from jinja2 import Environment, StrictUndefined


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--image", required=True, help="built from the Dockerfile beside this script")
    parser.add_argument("--name", default="popscale")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--cores", type=int, default=4, help="of each worker")
    parser.add_argument("--memory", type=parse_bytes, default="8GB", help="of each worker")
    parser.add_argument("--coordinator-memory", type=parse_bytes, default="8GB", help="and of the scheduler")
    parser.add_argument("--credentials", help="a Secret whose keys become variables, such as AWS_ACCESS_KEY_ID")
    parser.add_argument("--service-account", help="for storage that trusts the pod's identity")
    parser.add_argument("command", nargs="+", help="after --, the popscale command")
    return parser.parse_args()


def render(options: argparse.Namespace) -> str:
    template = Environment(undefined=StrictUndefined).from_string(Path(__file__).with_name("job.yaml.j2").read_text())
    return template.render(vars(options), keys=Security.temporary())


if __name__ == "__main__":
    print(render(parse_options()))
