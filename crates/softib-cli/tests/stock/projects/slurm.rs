//! The recipes of docs/networks.md, under Debian's Slurm with a daemon in each of three namespaces.

use std::path::Path;
use std::time::Duration;

use crate::harness::{Lan, Process, Shell, cached, eventually, read};

const HOSTS: u32 = 3;

/// Debian's Open MPI, with the options of docs/programs.md. The first rank of a host then shows its port's counters.
const APP: &str = r#"#!/bin/sh
export OMPI_MCA_pml=ucx OMPI_MCA_pml_ucx_tls=any OMPI_MCA_pml_ucx_devices=any OMPI_MCA_btl=self
export UCX_TLS=rc_verbs,ud_verbs,self OMPI_MCA_mpi_yield_when_idle=1
collectives || exit
[ "$SLURM_LOCALID" != 0 ] || softib status --json > "status.$(hostname)"
"#;

struct Cluster {
    _daemons: Vec<Process>,
    /// An ordinary user on the controller's host. Every host sees its directory.
    user: Shell,
    hosts: Vec<Shell>,
    _lan: Lan,
}

impl Cluster {
    fn start() -> Option<Self> {
        let slurm = cached("slurm/usr")?;
        let lan = Lan::new(HOSTS, 1500)?;
        let libraries = slurm.join(format!("lib/{}-linux-gnu/slurm-wlm", std::env::consts::ARCH));
        let mut user = lan.shell(0).within(300);
        user.write("slurm.conf", configuration(&libraries, &user.path("")));
        let names = (1..=HOSTS).map(|host| format!("203.0.113.{host} host{host}\n"));
        user.write("hosts", format!("127.0.0.1 localhost\n{}", names.collect::<String>()));
        let settings = [("SLURM_CONF", user.path("slurm.conf")), ("LD_LIBRARY_PATH", libraries)];
        let mut hosts: Vec<_> = (0..=HOSTS).map(|host| lan.shell(host).privileged()).collect();
        for shell in hosts.iter_mut().chain([&mut user]) {
            settings.iter().for_each(|(name, path)| shell.set(name, path.to_str().unwrap()));
        }
        let slurm = slurm.display();
        user.run(&format!("ln -s {slurm}/bin/* bin/ && mkdir scratch"));
        let scratch = user.path("scratch");
        user.set("TMPDIR", scratch.to_str().unwrap());

        let daemons = hosts.iter().zip(0..).map(|(shell, host)| {
            let daemon = match host {
                0 => format!("{slurm}/sbin/slurmctld-wlm -D"),
                _ => format!("{slurm}/sbin/slurmd-wlm -D -d {slurm}/sbin/slurmstepd-wlm"),
            };
            // Each host has a name and a temporary directory of its own. Its processes all end with the first.
            let (scratch, names) = (scratch.display(), user.path("hosts"));
            let names = names.display();
            shell.spawn(&format!(
                "exec unshare --uts --pid --mount-proc --kill-child bash -c \
                 'hostname host{host} && mount --bind {names} /etc/hosts && \
                 mount -t tmpfs tmpfs {scratch} && mkdir {scratch}/spool && {daemon}; exit'"
            ))
        });
        let daemons: Vec<_> = daemons.collect();
        let idle = || user.spawn("sinfo --noheader --states idle --format %D").wait().stdout;
        daemons[0].wait_until("idle hosts", || idle().trim() == HOSTS.to_string());
        Some(Self { _daemons: daemons, user, hosts, _lan: lan })
    }
}

/// Nothing but the test can reach the namespaces, so there is no authentication. The machine's cgroups are left alone.
fn configuration(plugins: &Path, directory: &Path) -> String {
    let (plugins, directory) = (plugins.display(), directory.display());
    let nodes =
        (1..=HOSTS).map(|host| format!("NodeName=host{host} NodeAddr=203.0.113.{host} CPUs=2\n"));
    format!(
        "ClusterName=test
SlurmctldHost=host0(203.0.113.254)
PluginDir={plugins}
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
MpiDefault=pmix
SlurmdParameters=config_overrides
MailProg=/bin/true
StateSaveLocation={directory}/scratch/state
SlurmdSpoolDir={directory}/scratch/spool
SlurmctldPidFile={directory}/scratch/slurmctld.pid
SlurmdPidFile={directory}/scratch/slurmd.pid
TmpFS={directory}/scratch
{}PartitionName=all Nodes=ALL Default=YES
",
        nodes.collect::<String>()
    )
}

fn recipes() -> Vec<String> {
    let page = read("docs/networks.md");
    let blocks = page.split("```").filter_map(|block| block.strip_prefix("sh\n# Needs Slurm\n"));
    blocks.map(str::to_owned).collect()
}

#[test]
#[ignore = "needs a download: scripts/test projects"]
fn the_recipes_run_an_mpi_job_on_three_hosts() {
    let Some(Cluster { user, hosts, .. }) = &Cluster::start() else { return };
    user.compile("collectives.c", "mpicc");
    user.write("app.sh", APP);
    user.run("install app.sh app");
    let [one_task, more_tasks] = &recipes()[..] else { panic!("there should be two recipes") };

    for (recipe, tasks) in [(one_task, HOSTS), (more_tasks, 2 * HOSTS)] {
        user.write("job", format!("#!/bin/sh\nset -e\n{recipe}"));
        user.run(&format!("rm -f status.*; sbatch --nodes {HOSTS} --ntasks {tasks} -o output job"));
        let output =
            user.run("while squeue --noheader | grep -q .; do sleep 0.5; done; cat output");

        output.assert_contains(&format!("{tasks} ranks, 0 wrong values"));
        output.assert_lacks("srun: Warning");
        for (shell, host) in hosts.iter().zip(0..).skip(1) {
            let status = user.run(&format!("cat status.host{host}")).stdout;
            let status: serde_json::Value = serde_json::from_str(&status).unwrap();
            let received = &status["nodes"][0]["ports"][0]["counters"]["received_bytes"];
            assert!(received.as_u64().unwrap() > 1 << 20, "{status}");
            let is_free = || shell.run("ss --udp --all --no-header sport = 4791").stdout.is_empty();
            assert!(
                eventually(Duration::from_secs(30), is_free),
                "a fabric is left on host {host}"
            );
        }
    }
}
