//! A real Kubernetes control plane on loopback. Its nodes are only records.

use std::iter;
use std::process::Command;

use serde_json::{Value, json};
use walrelay_tests::*;

use super::{items, tool};

const SERVER: &str = "kubernetes-server=1.34";
pub const NAMESPACE: &str = "restricted";

pub struct Cluster {
    daemons: Vec<Process>,
    _ports: [Port; 3],
    home: Scratch,
}

impl Cluster {
    /// With a namespace that enforces the `restricted` Pod Security Standard.
    pub async fn start(nodes: &[&str]) -> Self {
        let (home, ports) = (Scratch::new("kubernetes"), [(); 3].map(|()| Port::claim()));
        let [etcd, peer, api] = ports.each_ref().map(|port| port.number());
        write_credentials(&home, api);
        let mut cluster = Self {
            daemons: Vec::new(),
            _ports: ports,
            home,
        };
        let (etcd, peer) = (
            format!("http://127.0.0.1:{etcd}"),
            format!("http://127.0.0.1:{peer}"),
        );
        let flags = format!(
            "--listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peer}
            --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        );
        cluster.spawn("etcd=3.4", "etcd", &flags);
        let flags = format!(
            "--etcd-servers={etcd} --bind-address=127.0.0.1 --secure-port={api}
            --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
            --service-cluster-ip-range=10.0.0.0/24 --tls-cert-file=api.crt --tls-private-key-file=api.key
            --token-auth-file=tokens.csv --authorization-mode=RBAC --service-account-issuer=test
            --service-account-key-file=api.crt --service-account-signing-key-file=api.key
            --disable-admission-plugins=TaintNodesByCondition,ServiceAccount"
        );
        cluster.spawn(SERVER, "kube-apiserver", &flags);
        eventually("the API server is ready", async || {
            cluster.try_kubectl("get --raw /readyz").await.is_ok()
        })
        .await;
        let client = "--kubeconfig=.kube/config --secure-port=0 --leader-elect=false";
        cluster.spawn(SERVER, "kube-scheduler", client);
        let flags =
            format!("{client} --controllers=deployment,replicaset,job,disruption,garbagecollector");
        cluster.spawn(SERVER, "kube-controller-manager", &flags);

        let labels = json!({
            "pod-security.kubernetes.io/enforce": "restricted",
            "pod-security.kubernetes.io/warn": "restricted",
        });
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace",
            "metadata": {"name": NAMESPACE, "labels": labels}});
        cluster
            .create(iter::once(namespace).chain(nodes.iter().zip(0..).map(node)))
            .await;
        cluster
    }

    fn spawn(&mut self, package: &str, program: &str, flags: &str) {
        let mut command = tool(package, program, &self.home);
        command.args(flags.split_whitespace());
        let daemon = Process::spawn(&mut command, &self.home, Signal::SIGKILL);
        self.daemons.push(daemon);
    }

    /// What it printed, or else its complaint. No argument holds a space.
    pub async fn try_kubectl(&self, arguments: &str) -> Result<String, String> {
        for daemon in &self.daemons {
            assert!(daemon.status().is_none(), "{}", daemon.output());
        }
        let mut kubectl = tool("kubernetes-client=1.34", "kubectl", &self.home);
        kubectl.args(arguments.split(' '));
        let kubectl = Process::spawn(&mut kubectl, &self.home, Signal::SIGKILL);
        match kubectl.wait().await.success() {
            true => Ok(kubectl.stdout()),
            false => Err(kubectl.stderr()),
        }
    }

    pub async fn kubectl(&self, arguments: &str) -> String {
        let printed = self.try_kubectl(arguments).await;
        printed.unwrap_or_else(|complaint| panic!("kubectl {arguments}: {complaint}"))
    }

    pub async fn list(&self, kinds: &str) -> Vec<Value> {
        let printed = self.kubectl(&format!("get {kinds} --output=json")).await;
        let list: Value = serde_json::from_str(&printed).unwrap();
        items(&list["items"]).cloned().collect()
    }

    pub async fn create(&self, objects: impl IntoIterator<Item = Value>) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)});
        let file = self.home.write("objects.json", list.to_string());
        self.kubectl(&format!("create --filename={file}")).await;
    }

    /// Asks as the drain of a node does.
    pub async fn evict(&self, pod: &str) -> Result<String, String> {
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
        let file = self.home.write("eviction.json", eviction.to_string());
        let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{pod}/eviction");
        self.try_kubectl(&format!("create --raw={path} --filename={file}"))
            .await
    }

    /// The folder in which [`helm`] finds this cluster.
    pub fn home(&self) -> &Scratch {
        &self.home
    }
}

pub fn helm(home: &Scratch) -> Command {
    tool("kubernetes-helm=4.2", "helm", home)
}

fn write_credentials(home: &Scratch, port: u16) {
    let identity = Authority::new("kubernetes").server(&["127.0.0.1"]);
    let token: String = iter::repeat_with(fastrand::alphanumeric).take(32).collect();
    home.write("api.crt", identity.certificate);
    home.write("api.key", identity.key);
    home.write("tokens.csv", format!("{token},test,1,system:masters"));
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": format!("https://127.0.0.1:{port}"),
            "certificate-authority": home.write("ca.crt", identity.authority)}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": NAMESPACE}}],
    });
    std::fs::create_dir(home.file(".kube")).unwrap();
    home.write(".kube/config", config.to_string());
}

/// All but the first are tight, so that a scheduler left to itself would prefer that one.
fn node((name, index): (&&str, u32)) -> Value {
    let room = match index {
        0 => json!({"cpu": "64", "memory": "64Gi", "pods": "100"}),
        _ => json!({"cpu": "1", "memory": "1Gi", "pods": "100"}),
    };
    json!({"apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"capacity": room, "allocatable": room}})
}
