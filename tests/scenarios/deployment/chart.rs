//! The Helm chart, installed by Helm into a real control plane.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use walrelay_tests::*;

use super::cluster::{Cluster, helm};
use super::kubelet::{Kubelet, is_ready, name};
use super::text;
use crate::manual::{blocks, repository};

#[tokio::test]
async fn the_chart_is_clean_and_refuses_values_that_cannot_work() {
    let (home, chart) = (Scratch::new("helm"), repository("docker/helm"));
    for sample in blocks("docs/deployment.md", "yaml") {
        let mut lint = helm(&home);
        lint.args(["lint", "--strict", "--kube-version=1.27.0", "--values"]);
        lint.arg(home.write("values.yaml", sample)).arg(&chart);
        Process::run(&mut lint, &home).await;
    }
    for (values, complaint) in [
        ("shards=2", "/image"),
        ("image=a,shards=0", "/shards"),
        ("image=a,shard=2", "'shard'"),
        ("image=a,settings.table=outbox", "/settings"),
        ("image=a,secrets.broker-ca.name=ca", "'key'"),
    ] {
        let mut template = helm(&home);
        template.args(["template", "--set", values]).arg(&chart);
        let template = Process::spawn(&mut template, &home, Signal::SIGKILL);
        let refused = !template.wait().await.success();
        let output = template.output();
        assert!(refused && output.contains(complaint), "{values}: {output}");
    }
}

#[tokio::test]
async fn the_chart_relays_through_an_install_evictions_a_rollout_and_a_new_number_of_shards() {
    let setup = Setup {
        init: false,
        ..Setup::default()
    };
    let (scenario, cluster) = tokio::join!(setup.start(), Cluster::start(&["roomy", "tight"]));
    let root = cluster.try_kubectl("run root --image=none").await;
    assert!(root.unwrap_err().contains("violates PodSecurity"));
    let mut release = Release::prepare(&scenario, &cluster).await;

    let pods = release.deploy("install", "first").await;
    let event = Event::new("order.placed");
    scenario.commit(std::slice::from_ref(&event)).await;
    scenario.commit(&Event::many(100, 20)).await;
    assert_eq!(scenario.check().await.delivered, 101);
    assert_eq!(app_id(&scenario, &event).await, "first");

    // One pod of each shard may go, and not both.
    eventually("each budget allows an eviction", async || {
        let budgets = cluster.list("poddisruptionbudgets").await;
        let allows = |it: &&Value| it["status"]["disruptionsAllowed"] == 1;
        budgets.iter().filter(allows).count() == release.shards
    })
    .await;
    for [active, standby] in &pods {
        cluster.evict(active).await.unwrap();
        let refusal = cluster.evict(standby).await.unwrap_err();
        assert!(refusal.contains("disruption budget"), "{refusal}");
    }

    let replaced = release.deploy("upgrade", "second").await;
    let names: BTreeSet<_> = pods.iter().chain(&replaced).flatten().collect();
    assert_eq!(names.len(), 4 * release.shards);
    let event = Event::new("order.placed");
    scenario.commit(std::slice::from_ref(&event)).await;
    assert_eq!(scenario.check().await.duplicates, 0);
    assert_eq!(app_id(&scenario, &event).await, "second");

    if release.shards > 1 {
        release.shards = 1;
        release.deploy("upgrade", "second").await;
        scenario.commit(&Event::many(100, 20)).await;
        assert_eq!(scenario.check().await.duplicates, 0);
    }
}

async fn app_id(scenario: &Scenario, event: &Event) -> String {
    let message = scenario.inbox.message(&event.id).await;
    message.properties.app_id().as_ref().unwrap().to_string()
}

struct Release<'a> {
    scenario: &'a Scenario,
    cluster: &'a Cluster,
    kubelet: Kubelet<'a>,
    shards: usize,
}

impl<'a> Release<'a> {
    async fn prepare(scenario: &'a Scenario, cluster: &'a Cluster) -> Self {
        let role = format!("{}_pod", scenario.database);
        let create = format!("CREATE ROLE {role} LOGIN REPLICATION");
        scenario.sql(&create).await;
        let secret = |name: &str, data: Value| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
        let urls = json!({"database-url": scenario.database_url(&role), "broker-url": scenario.broker_url()});
        let owner = json!({"uri": scenario.database_url("postgres")});
        cluster
            .create([secret("walrelay", urls), secret("owner", owner)])
            .await;
        Self {
            scenario,
            cluster,
            kubelet: Kubelet::new(cluster),
            shards: if Postgres::major() >= 15 { 2 } else { 1 },
        }
    }

    /// Runs Helm while events are committed. Returns each shard's active pod and its standby.
    async fn deploy(&mut self, verb: &str, app_id: &str) -> Vec<[String; 2]> {
        let (scenario, home) = (self.scenario, self.cluster.home());
        let settings = format!(
            "name = {:?}\nexchange = {:?}\n\n[property]\napp_id = {app_id:?}\n",
            scenario.name, scenario.exchange
        );
        let values = json!({
            "image": "walrelay:test", "shards": self.shards, "settings": settings,
            "init": {
                "secrets": {"database-url": {"name": "owner", "key": "uri"}},
                "grantTo": format!("{}_pod", scenario.database),
            },
        });
        let mut command = helm(home);
        command.args([verb, "shop"]).arg(repository("docker/helm"));
        let values = home.write("values.json", values.to_string());
        command.args(["--wait", "--values", &values]);
        let helm = Process::spawn(&mut command, home, Signal::SIGKILL);

        let mut pods = Vec::new();
        eventually("Helm has rolled every pod out", async || {
            let status = helm.status();
            assert!(status.is_none_or(|it| it.success()), "{}", helm.output());
            pods = self.kubelet.sync().await;
            pods.retain(|pod| pod["spec"]["restartPolicy"] == "Always");
            if verb == "upgrade" {
                scenario.commit(&Event::many(20, 20)).await;
            }
            status.is_some() && pods.len() == 2 * self.shards && pods.iter().all(is_ready)
        })
        .await;
        assert!(!helm.stderr().contains("Warning"), "{}", helm.stderr());

        let mut shards = Vec::new();
        for shard in 0..self.shards {
            let is_of_shard = |pod: &&Value| {
                text(&pod["metadata"]["labels"]["walrelay/shard"]) == shard.to_string()
            };
            let pair: Vec<_> = pods.iter().filter(is_of_shard).collect();
            assert_ne!(pair[0]["spec"]["nodeName"], pair[1]["spec"]["nodeName"]);
            shards.push(self.by_role([pair[0], pair[1]]).await);
        }
        shards
    }

    async fn by_role(&self, mut pair: [&Value; 2]) -> [String; 2] {
        eventually("one pod relays and the other stands by", async || {
            pair.reverse();
            let [first, second] = pair.map(|pod| &self.kubelet.container(pod).http);
            first.metric("walrelay_role", "active").await == Some(1.0)
                && second.metric("walrelay_role", "standby").await == Some(1.0)
        })
        .await;
        pair.map(|pod| name(pod).to_owned())
    }
}
