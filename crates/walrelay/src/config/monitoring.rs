//! The settings of the HTTP server.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::Args;
use secrecy::{ExposeSecret, SecretString};

use super::secret;
use crate::failure::{Failure, Result};

const SHORTEST_TOKEN: usize = 16;

#[derive(Args)]
#[command(next_help_heading = "Monitoring")]
pub struct MonitoringOptions {
    /// Serve /metrics, /health/live, /health/ready and the console here, such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    /// Turn the console on, for whoever knows this text of 16 or more characters
    #[arg(long, value_name = "TOKEN")]
    console_token: Option<SecretString>,
    /// The same from a file, which is read at each request
    #[arg(long, value_name = "FILE")]
    console_token_file: Option<PathBuf>,
}

impl MonitoringOptions {
    /// Checked here and not by clap, whose refusal would quote it.
    pub fn console_token(&self) -> Result<Option<SecretString>> {
        let refusal = |problem: &str| Failure::Usage(problem.into());
        let token = match (&self.console_token, &self.console_token_file) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => {
                return Err(refusal(
                    "both --console-token and --console-token-file are given; leave one out",
                ));
            }
            _ if self.listen.is_none() => {
                return Err(refusal(
                    "the console has a token and no address; give --listen",
                ));
            }
            (Some(token), None) => token.clone(),
            (None, path) => {
                secret::read("--console-token-file", path.as_deref())?.unwrap_or_default()
            }
        };
        let token = token.expose_secret().trim();
        if token.chars().count() < SHORTEST_TOKEN {
            return Err(refusal(&format!(
                "the console's token needs at least {SHORTEST_TOKEN} characters; make one with `openssl rand -hex 24`"
            )));
        }
        Ok(Some(token.into()))
    }
}
