use super::sandbox::{ANY_PORT, Sandbox};
use anyhow::Result;
use std::{future, net::SocketAddr};

#[derive(clap::Args)]
pub struct Options {
    /// Where the API listens
    #[arg(long, value_name = "ADDR", default_value = ANY_PORT)]
    api_listen: SocketAddr,
    /// The admin token [default: a random one]
    #[arg(long, value_parser = token)]
    token: Option<String>,
    /// Make the daemon accept only keys of this product, and deny keys of other products; may be repeated
    #[arg(long = "product", value_name = "ID")]
    products: Vec<String>,
}

fn token(text: &str) -> Result<String, &'static str> {
    let plain = !text.is_empty() && !text.starts_with('#') && text.bytes().all(|byte| byte.is_ascii_graphic());
    plain.then(|| text.to_owned()).ok_or("use printable ASCII without spaces, and do not start with #")
}

pub async fn run(options: &Options) -> Result<()> {
    let (sandbox, daemon) =
        Sandbox::start(options.api_listen, options.token.clone(), &options.products, "sweep_interval = \"10s\"")
            .await?;
    let api = daemon.api;
    let announce = async {
        say!("ENTITLED_URL=http://{api}")?;
        say!("ENTITLED_TOKEN={}", sandbox.token)?;
        let socket = sandbox.directory.path().join("data/cluster");
        say!("ENTITLED_DATABASE_URL=postgres:///postgres?user=entitled&host={}", socket.display())?;
        say!("ENTITLED_CONFIG={}", sandbox.config.display())?;
        say!("# Ready, with the store \"shop\". Ctrl-C or SIGTERM stops it and deletes its data.")?;
        future::pending().await
    };
    daemon.run(announce).await
}
