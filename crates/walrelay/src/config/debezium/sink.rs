//! `debezium.sink.*` and `debezium.format.*`: the broker, the route and the encodings.

use amq_protocol::uri::{AMQPScheme, AMQPUri};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Translator, bracketed, stream};

fn key(name: &str) -> String {
    format!("debezium.sink.rabbitmq.{name}")
}

/// A template that gives this text for every row.
pub(super) fn as_constant(text: String) -> String {
    text.replace('{', "{{").replace('}', "}}")
}

pub(super) struct Address {
    pub scheme: &'static str,
    pub host: String,
    pub port: String,
    pub vhost: String,
    pub user: String,
    pub password: String,
}

impl Translator<'_> {
    pub(super) fn sink(&mut self) -> Result<(), String> {
        let sinks = [("rabbitmq", false), ("rabbitmqstream", true)];
        let to_streams = self.options.choose("debezium.sink.type", &sinks)?;
        if !["broker-url", "broker-url-file"]
            .into_iter()
            .any(self.is_given)
        {
            let address = if to_streams {
                self.stream_address()
            } else {
                self.address()
            };
            self.broker_url(address?);
        }
        let null_value = if to_streams {
            self.stream()?;
            stream::key("null.value")
        } else {
            self.route()?;
            self.map(
                &key("deliveryMode"),
                "delivery-mode",
                &[("2", "persistent"), ("1", "transient")],
            )?;
            key("null.value")
        };
        if let Some(body) = self.options.verbatim(&null_value)? {
            self.set("null-body", body);
        }
        let json = [("json", None)];
        let text = [("json", None), ("simplestring", Some("text"))];
        let any = [
            json[0],
            text[1],
            ("binary", Some("bytes")),
            ("jsonbytearray", None),
        ];
        self.encoding("header", "header-encoding", &json)?;
        self.encoding("key", "key-encoding", &text)?;
        self.encoding("value", "body-encoding", &any)
    }

    fn address(&self) -> Result<Address, String> {
        let options = self.options;
        let key = |name| key(&format!("connection.{name}"));
        for (store, flag) in [
            ("ssl.trust.store", "broker-ca-file"),
            ("ssl.key.store", "broker-cert-file"),
        ] {
            if !(self.is_given)(flag) {
                options.refuse(&key(store), &format!("export it as PEM, and give --{flag}"))?;
            }
        }
        let uri = options
            .get(&key("uri"))?
            .map(|uri| uri.parse::<AMQPUri>())
            .transpose();
        let uri = uri.map_err(|_| {
            format!(
                "{} is no URL; write amqp[s]://user:password@host:port/vhost",
                key("uri")
            )
        })?;
        let given_port = uri.as_ref().map(|uri| uri.authority.port.to_string());
        let AMQPUri {
            scheme,
            authority,
            vhost,
            ..
        } = uri.unwrap_or_default();
        let encrypted = options.switch(&key("ssl.enabled"), false)? || scheme == AMQPScheme::AMQPS;
        let (scheme, usual_port) = if encrypted {
            ("amqps", "5671")
        } else {
            ("amqp", "5672")
        };
        let or = |name, default| Ok::<_, String>(options.get(&key(name))?.unwrap_or(default));
        let login = authority.userinfo;
        Ok(Address {
            scheme,
            host: or("host", authority.host)?,
            port: or("port", given_port.unwrap_or(usual_port.into()))?,
            vhost: or("virtual.host", vhost)?,
            user: or("username", login.username)?,
            password: options
                .verbatim(&key("password"))?
                .unwrap_or(login.password),
        })
    }

    fn broker_url(&mut self, address: Address) {
        let Address {
            scheme,
            port,
            password,
            ..
        } = &address;
        let escaped = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        let (host, vhost, user) = (
            bracketed(&address.host),
            escaped(&address.vhost),
            escaped(&address.user),
        );
        // The default password is no secret, and the URL has it without saying so.
        let secret = Some(password.as_str()).filter(|password| *password != "guest");
        self.set_secret("broker-url", secret, |password| {
            let password = password
                .map(|text| format!(":{}", escaped(text)))
                .unwrap_or_default();
            format!("{scheme}://{user}{password}@{host}:{port}/{vhost}")
        });
    }

    fn route(&mut self) -> Result<(), String> {
        let options = self.options;
        let constant = |name| Ok::<_, String>(options.get(&key(name))?.map(as_constant));
        self.set(
            "exchange",
            constant("exchange")?.unwrap_or("{@topic}".into()),
        );
        let source = key("routingKey.source");
        let sources = [
            ("static", None),
            ("topic", Some("{@topic}")),
            ("key", Some("{@key}")),
        ];
        let computed = options.choose(&source, &sources)?;
        let deprecated = key("routingKeyFromTopicName");
        if options.switch(&deprecated, false)? && options.get(&source)?.is_none() {
            return Err(format!(
                "{deprecated} works up to Debezium 3.5 and is ignored from 3.6; say which you ran with {source}=topic or static"
            ));
        }
        match computed {
            Some(template) => self.set("routing-key", template),
            None => self.set("routing-key", constant("routingKey")?.unwrap_or_default()),
        }
        if options.switch(&key("autoCreateRoutingKey"), false)? {
            self.map(
                &key("routingKeyDurable"),
                "route-queues",
                &[("true", "durable"), ("false", "transient")],
            )
        } else {
            // Consumers declare the exchanges, perhaps of another type than walrelay would.
            self.set("no-declare", "true");
            Ok(())
        }
    }

    /// `formats` pairs each supported one with its encoding, or with None if it is JSON.
    fn encoding(
        &mut self,
        part: &str,
        flag: &str,
        formats: &[(&str, Option<&str>)],
    ) -> Result<(), String> {
        let options = self.options;
        let own = format!("debezium.format.{part}");
        let plain = options.choose(&own, formats)?;
        let mut schemas = true;
        // Each beats those before it.
        for converter in [
            "debezium.source.converter",
            &format!("debezium.source.{part}.converter"),
            "debezium.format",
            &own,
        ] {
            schemas = options.switch(&format!("{converter}.schemas.enable"), schemas)?;
            options.expect(&format!("{converter}.replace.null.with.default"), "true")?;
            for name in ["class", "apicurio.", "converter.encoding"] {
                options.refuse(
                    &format!("{converter}.{name}"),
                    "only the stock converters are, as they come",
                )?;
            }
        }
        self.set(
            flag,
            plain.unwrap_or(if schemas { "json-with-schema" } else { "json" }),
        );
        Ok(())
    }
}
