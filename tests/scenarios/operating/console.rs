//! The console in a browser. With `TEST_SCREENSHOTS=folder` it leaves a picture of each page there.

use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use walrelay_tests::*;

use super::{TOKEN, listening, until_metric};
use crate::steps::succeed;

const MARKUP: &str =
    "<img src=x onerror=document.title='owned'><script>document.title='owned'</script>";

/// Each page must fit a telephone, and differ in the dark.
async fn look_at(browser: &Browser, page: &str) {
    let mut backgrounds = Vec::new();
    for (name, width, height, scheme) in [
        ("narrow", 375, 1100, "light"),
        ("dark", 1180, 640, "dark"),
        ("light", 1180, 640, "light"),
    ] {
        browser.emulate(width, height, scheme).await;
        let overflow = browser
            .evaluate("document.documentElement.scrollWidth - innerWidth")
            .await;
        assert_eq!(overflow, 0, "{page} is too wide when {name}");
        backgrounds.push(
            browser
                .evaluate("getComputedStyle(document.body).backgroundColor")
                .await,
        );
        if let Some(folder) = env::var_os("TEST_SCREENSHOTS") {
            fs::write(
                Path::new(&folder).join(format!("{page}-{name}.png")),
                browser.screenshot().await,
            )
            .unwrap();
        }
    }
    assert_ne!(backgrounds[1], backgrounds[2]);
}

/// Traffic that swells and ebbs, without end.
async fn trade(scenario: &Scenario) {
    let writer = scenario.writer().await;
    for step in 0_u32.. {
        let size = 12.0 + 5.0 * (f64::from(step) / 60.0).sin();
        writer
            .commit(&Event::many(size as usize, 100))
            .await
            .unwrap();
        tokio::time::sleep(Duration::from_millis(30)).await;
    }
}

#[tokio::test]
async fn an_operator_logs_in_reads_a_payload_of_html_as_text_retries_it_and_discards_another() {
    let schema = "CREATE TABLE given_up (id text);
        CREATE FUNCTION give_up(event jsonb) RETURNS void LANGUAGE sql AS $$ INSERT INTO given_up VALUES (event ->> 'id') $$";
    let scenario = Setup {
        schema,
        bindings: &["order.#"],
        environment: &[("WALRELAY_NAME", "orders")],
        init: false,
        ..Setup::default()
    }
    .start()
    .await;
    succeed(&scenario, &["init"]).await;
    let flags = [
        "--console-token",
        TOKEN,
        "--unroutable-grace",
        "0s",
        "--compensate",
        "give_up",
    ];
    let browser = Browser::start().await;
    let (_relay, http) = listening(&scenario, &flags).await;
    let hostile = Event::new("invoice.sent")
        .with_key(MARKUP)
        .with_payload(format!(r#"{{"note": "{MARKUP}"}}"#));
    let unwanted = Event::new("refund.issued").with_key("customer-7");
    scenario.commit(&[hostile.clone(), unwanted.clone()]).await;
    until_metric(&http, "walrelay_dead_letters", "unroutable", 2.0).await;

    browser.open(&format!("http://{}/", http.address())).await;
    browser.tab_to("[name=token]").await;
    browser.press(&format!("wrong{}", Browser::ENTER)).await;
    browser.see("That is not the token").await;
    look_at(&browser, "login").await;
    browser.tab_to("[name=token]").await;
    browser.press(&format!("{TOKEN}{}", Browser::ENTER)).await;
    browser.see("are flowing").await;

    let watch = async {
        // The page is not loaded again, so only its script can bring this.
        browser.see("median;").await;
        if env::var_os("TEST_SCREENSHOTS").is_some() {
            // A picture wants plots that are filled.
            tokio::time::sleep(Duration::from_secs(30)).await;
        }
        look_at(&browser, "overview").await;
    };
    tokio::select! { () = trade(&scenario) => {}, () = watch => {} }
    scenario.broker_link.refuse();
    scenario.broker_link.cut();
    browser.see("does not serve the relay").await;
    look_at(&browser, "blocked").await;
    scenario.broker_link.heal();
    browser.see("are flowing").await;

    browser.click("header [href='/letters']").await;
    browser.see(&hostile.id).await;
    look_at(&browser, "letters").await;
    browser.tab_to("td a").await;
    browser.press(Browser::ENTER).await;
    browser.see(&format!(r#"{{"note": "{MARKUP}"}}"#)).await;
    assert_eq!(
        browser
            .evaluate("document.querySelectorAll('main img, main script').length")
            .await,
        0
    );
    look_at(&browser, "letter").await;
    browser.tab_to("summary").await;
    browser.press(Browser::ENTER).await;
    browser.tab_to("[name=routing_key]").await;
    browser
        .press(&format!("order.invoiced{}", Browser::ENTER))
        .await;
    browser.see("1 dead letter for the active relay").await;
    let message = scenario.inbox.message(&hostile.id).await;
    assert_eq!(
        (&message.body, &*message.routing_key),
        (&hostile.payload, "order.invoiced")
    );

    until_metric(&http, "walrelay_dead_letters", "unroutable", 1.0).await;
    browser
        .open(&format!("http://{}/letters", http.address()))
        .await;
    browser.click("#all").await;
    browser.click("#discard").await;
    browser.see("Discard 1 dead letter?").await;
    look_at(&browser, "discard").await;
    browser.click("#confirm").await;
    browser.see("No dead letters here").await;
    assert_eq!(scenario.value("SELECT id FROM given_up").await, unwanted.id);

    browser.click("header button").await;
    browser.see("Console token").await;
    assert_eq!(browser.errors().await, Vec::<serde_json::Value>::new());
}
