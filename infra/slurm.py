"""Runs a Dask scheduler here and its workers as Slurm jobs, until Ctrl-C. Only holders of its new key can connect."""

import argparse
import shlex
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from distributed import Security, SpecCluster

from boxplace.errors import BoxplaceError, explained
from boxplace_flows.worker import TLS_PRELOAD


def new_security(certificate: Path, key: Path) -> Security:
    """One self-signed certificate serves all roles, so it is also the only one that they trust."""
    made = Security.temporary().get_tls_config_for_role("client")
    certificate.write_text(made["cert"])
    key.touch(0o600)
    key.write_text(made["key"])
    files = {
        f"tls_{role}_{part}": str(path)
        for role in ("client", "scheduler", "worker")
        for part, path in (("cert", certificate), ("key", key))
    }
    return Security(require_encryption=True, tls_ca_file=str(certificate), **files)


def client_variables(address: str, certificate: Path, key: Path) -> str:
    values = {
        "SCHEDULER": address,
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": certificate,
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": certificate,
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY": key,
        "DASK_DISTRIBUTED__CLIENT__PRELOAD": [TLS_PRELOAD],
    }
    return "".join(f"export {name}={shlex.quote(str(value))}\n" for name, value in values.items())


async def submit(cluster: SpecCluster, jobs: int) -> None:
    cluster.scale(jobs)
    await cluster  # Or a job that Slurm refuses would go unnoticed.


def serve(options: argparse.Namespace) -> None:
    try:
        from dask_jobqueue import SLURMCluster
    except ImportError:
        raise BoxplaceError("dask-jobqueue is missing; install boxplace with its extra `slurm`") from None
    for stop_signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # That import sets a handler of its own.
        signal.signal(stop_signal, signal.default_int_handler)
    if options.jobs and not shutil.which("sbatch"):
        raise BoxplaceError("sbatch is not on PATH; run this where Slurm takes jobs")
    parent = options.folder.resolve()
    if shlex.quote(str(parent)) != str(parent):  # dask-jobqueue quotes nothing.
        raise BoxplaceError(f"{parent}: a job script cannot hold this path; give a --folder with a plain name")
    with explained(parent):
        folder = Path(tempfile.mkdtemp(prefix="boxplace-slurm-", dir=parent))  # For its owner alone.
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    with ExitStack() as stack:
        stack.callback(key.unlink, missing_ok=True)
        cluster = SLURMCluster(
            job_name="boxplace",
            queue=options.partition,
            account=options.account,
            walltime=options.time,
            cores=1,  # Dask's threads. Slurm's cores go to torch.
            processes=1,
            job_cpu=options.cores,
            memory="0",  # Dask's limit.
            job_mem=options.memory,
            job_extra_directives=None if options.cpu else [f"--gres={options.gres}"],
            job_script_prologue=[*options.setup, f"export OMP_NUM_THREADS={options.cores}"],
            log_directory=str(folder),
            python=f"{shlex.quote(sys.executable)} -P",
            worker_command="boxplace_flows worker",
            worker_extra_args=[] if options.cpu else ["--resources", "GPU=1"],
            interface=options.interface,
            security=new_security(certificate, key),
            # Its HTTP port has no TLS.
            scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0", "preload": [TLS_PRELOAD]},
        )
        stack.enter_context(cluster)
        (folder / "client.env").write_text(client_variables(cluster.scheduler_address, certificate, key))
        # The scheduler turns away a second worker of the same name.
        (folder / "job.sh").write_text(cluster.job_script().replace("--name dummy-name", '--name "$SLURM_JOB_ID"'))
        cluster.sync(submit, cluster, options.jobs)
        print(
            f"Ready in {folder}\n"
            f"Ctrl-C cancels the jobs. In another terminal:\n"
            f"  . {folder / 'client.env'}\n"
            f'  boxplace augment DATAROOT STORE --scheduler "$SCHEDULER"',
            flush=True,
        )
        signal.pause()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--jobs", type=int, default=1, help="how many workers, each a job")
    parser.add_argument("--cpu", action="store_true", help="ask for no GPU")
    parser.add_argument("--gres", default="gpu:1", help="how to ask for one GPU")
    parser.add_argument("--cores", type=int, default=4, help="for each job")
    parser.add_argument("--memory", default="16G", help="for each job")
    parser.add_argument("--time", default="04:00:00", help="each job's limit")
    parser.add_argument("--partition")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="the network to use, such as ib0")
    parser.add_argument("--setup", action="append", default=[], metavar="LINE", help="a shell line to start each job")
    parser.add_argument("--folder", type=Path, default=Path(), help="for the key and the logs; all nodes must see it")
    try:
        serve(parser.parse_args())
    except KeyboardInterrupt:
        print("Stopped.")
    except (BoxplaceError, RuntimeError, ValueError) as error:  # Dask's, for a refused job or an unknown interface.
        sys.exit(f"Error: {error}")
