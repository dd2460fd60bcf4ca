//! Stands in for the kubelets: runs each container as a process, with its pod's arguments,
//! variables and files, probes it, and tells the cluster.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use walrelay_tests::*;

use super::cluster::Cluster;
use super::{invocation, items, text};

pub struct Kubelet<'a> {
    cluster: &'a Cluster,
    pods: HashMap<String, Container>,
}

pub struct Container {
    relay: Relay,
    pub http: Http,
    _files: Scratch,
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn is_ready(pod: &Value) -> bool {
    items(&pod["status"]["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True")
}

impl<'a> Kubelet<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let pods = HashMap::new();
        Self { cluster, pods }
    }

    pub fn container(&self, pod: &Value) -> &Container {
        &self.pods[name(pod)]
    }

    /// Takes each pod one step further, and returns them as they were.
    pub async fn sync(&mut self) -> Vec<Value> {
        let pods = self.cluster.list("pods").await;
        for pod in pods.iter().filter(|it| it["spec"]["nodeName"].is_string()) {
            if pod["metadata"]["deletionTimestamp"].is_string() {
                self.stop(pod).await;
            } else if !self.pods.contains_key(name(pod)) {
                self.start(pod).await;
            } else if pod["spec"]["restartPolicy"] == "Always" {
                self.probe(pod).await;
            }
        }
        pods
    }

    async fn start(&mut self, pod: &Value) {
        let (spec, stored) = (&pod["spec"], self.cluster.list("configmaps,secrets").await);
        let start = |container| Container::start(container, project(&spec["volumes"][0], &stored));
        for container in items(&spec["initContainers"]) {
            start(container).relay.exit().await.success();
        }
        let container = start(&spec["containers"][0]);
        if spec["restartPolicy"] == "Never" {
            container.relay.exit().await.success();
            self.report(pod, json!({"phase": "Succeeded"})).await;
        } else {
            container.relay.wait_for("starting").await;
            container.http.until_listening().await;
        }
        self.pods.insert(name(pod).into(), container);
    }

    async fn probe(&self, pod: &Value) {
        let (container, spec) = (self.container(pod), &pod["spec"]["containers"][0]);
        if !container.passes(spec, "livenessProbe").await {
            container.end().await;
        }
        let ready = container.passes(spec, "readinessProbe").await;
        if ready != is_ready(pod) {
            let condition =
                json!({"type": "Ready", "status": if ready { "True" } else { "False" }});
            self.report(pod, json!({"phase": "Running", "conditions": [condition]}))
                .await;
        }
    }

    async fn report(&self, pod: &Value, status: Value) {
        let (name, patch) = (name(pod), json!({"status": status}));
        let command = format!("patch pod {name} --subresource=status --patch={patch}");
        self.cluster.kubectl(&command).await;
    }

    async fn stop(&mut self, pod: &Value) {
        if let Some(container) = self.pods.remove(name(pod)) {
            container.relay.signal(Signal::SIGTERM);
            container.end().await;
        }
        let flags = "--force --wait=false --ignore-not-found";
        let command = format!("delete pod {} {flags}", name(pod));
        self.cluster.kubectl(&command).await;
    }
}

impl Container {
    fn start(spec: &Value, files: Scratch) -> Self {
        let (mut command, http) = (invocation(&spec["args"]), Http::claim());
        let mount = text(&spec["volumeMounts"][0]["mountPath"]);
        for variable in items(&spec["env"]) {
            let (name, value) = (text(&variable["name"]), text(&variable["value"]));
            command = if name == "WALRELAY_LISTEN" {
                for port in items(&spec["ports"]) {
                    assert_eq!(value, format!("0.0.0.0:{}", port["containerPort"]));
                }
                // Here the pods share one network.
                command.env(name, http.address())
            } else {
                command.env(name, value.replace(mount, &files.file("")))
            };
        }
        Self {
            relay: command.spawn(),
            http,
            _files: files,
        }
    }

    async fn passes(&self, spec: &Value, probe: &str) -> bool {
        let request = &spec[probe]["httpGet"];
        assert_eq!(request["port"], spec["ports"][0]["name"]);
        let reply = self.http.try_get(text(&request["path"])).await;
        reply.is_ok_and(|reply| reply.status == 200)
    }

    /// A relay stops cleanly, unless its shard is no more.
    async fn end(&self) {
        let output = self.relay.exit().await;
        if output.code != 0 {
            output.failure(2, &["--shard"]);
        }
    }
}

/// The files of a projected volume.
fn project(volume: &Value, stored: &[Value]) -> Scratch {
    let files = Scratch::new("pod");
    let data = |kind: &str, source: &Value| {
        let is_meant = |it: &&Value| it["kind"] == kind && source["name"] == name(it);
        let found = stored.iter().find(is_meant);
        &found.unwrap_or_else(|| panic!("there is no {source}"))["data"]
    };
    for source in items(&volume["projected"]["sources"]) {
        if let Some(map) = source.get("configMap") {
            for (file, content) in data("ConfigMap", map).as_object().unwrap() {
                files.write(file, text(content));
            }
        }
        for item in items(&source["secret"]["items"]) {
            let encoded = text(&data("Secret", &source["secret"])[text(&item["key"])]);
            files.write(
                text(&item["path"]),
                BASE64_STANDARD.decode(encoded).unwrap(),
            );
        }
    }
    files
}
