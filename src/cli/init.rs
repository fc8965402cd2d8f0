use crate::config::{Config, ConfigError, Store};
use anyhow::{Context, Result};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use url::Url;

const VALIDATE_PATH: &str = "wp-json/woonoow/v1/licenses/validate";
const EXAMPLE_SITE: &str = "https://shop.example";
const EXAMPLE_DOMAIN: &str = "app.example.com";

#[derive(clap::Args)]
pub struct Options {
    /// Your own short name for the store
    #[arg(long, default_value = "shop", value_parser = Store::check_id)]
    store: String,
    /// The store's address, or its whole validate URL
    #[arg(long, value_name = "URL", default_value = EXAMPLE_SITE, value_parser = validate_url)]
    validate_url: Url,
    /// The domain that your backend activates licenses with
    #[arg(long, value_name = "DOMAIN", default_value = EXAMPLE_DOMAIN)]
    client_domain: String,
    /// The installation id that your backend activates licenses with [default: a new UUID]
    #[arg(long, value_name = "ID")]
    installation_id: Option<String>,
    /// The id of a product whose keys give access, as it appears in the store's answers; may be repeated
    #[arg(long = "product", value_name = "ID")]
    products: Vec<String>,
    /// The public URL at which the store can reach entitled's webhook listener, such as https://hooks.example.com
    #[arg(long, value_name = "URL")]
    public_url: Option<Url>,
    /// Use this Postgres, in place of a private one
    #[arg(long, value_name = "URL")]
    database_url: Option<String>,
}

fn validate_url(text: &str) -> Result<Url, &'static str> {
    let mut url = Url::parse(text)
        .ok()
        .filter(|url| url.scheme() == "https")
        .ok_or("give an HTTPS URL, like https://shop.example")?;
    if !url.as_str().contains("validate") {
        url.set_path(&format!("{}/{VALIDATE_PATH}", url.path().trim_end_matches('/')));
    }
    Ok(url)
}

pub fn run(path: &Path, options: &Options) -> Result<()> {
    let directory = path.parent().unwrap_or(Path::new(""));
    let (secret_file, secret) = (format!("{}.secret", options.store), random_text()?);
    let files = [
        (path.to_owned(), configuration(options, &secret_file)),
        (directory.join(secret_file), format!("{secret}\n")),
        (directory.join("admin.token"), random_text()? + "\n"),
        (directory.join("read.token"), random_text()? + "\n"),
    ];
    if let Some((existing, _)) = files.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
        let problem =
            "exists already, and init overwrites nothing; edit it, or choose another directory with --config".into();
        return Err(ConfigError { file: existing.clone(), problem }.into());
    }
    fs::create_dir_all(directory).with_context(|| format!("cannot create {}", directory.display()))?;
    let written = files.iter().try_for_each(|(path, text)| write_private(path, text));
    // Remove the files on failure. Otherwise the next `init` would find some of them and refuse to run.
    let config = written
        .and_then(|()| Ok(Config::load(path)?))
        .inspect_err(|_| files.iter().for_each(|(path, _)| drop(fs::remove_file(path))))?;

    say!("Wrote {}, with its secret and tokens beside it.\n", path.display())?;
    say!("Set these two options in WordPress:")?;
    say!("  woonoow_license_webhook_url     {}", config.webhook_url(&options.store))?;
    say!("  woonoow_license_webhook_secret  {secret}\n")?;
    if options.public_url.is_none() {
        say!("That URL works only on this machine. Put HTTPS in front of it, and set webhooks.public_url.")?;
    }
    let examples = [
        options.validate_url.as_str().starts_with(&format!("{EXAMPLE_SITE}/")).then_some("validate_url"),
        (options.client_domain == EXAMPLE_DOMAIN).then_some("client_domain"),
    ];
    for setting in examples.into_iter().flatten() {
        say!("Edit {setting} under [stores.{}]: an example stands there now.", options.store)?;
    }
    Ok(say!("Then check it with `entitled doctor`, and start it with `entitled serve`.")?)
}

fn configuration(options: &Options, secret_file: &str) -> String {
    let quoted = |text: &str| toml::Value::from(text).to_string();
    let Options { store, validate_url, client_domain, installation_id, products, public_url, database_url } = options;
    format!(
        include_str!("init.toml"),
        database = database_url.as_deref().map_or_else(
            || "embedded_dir = \"data\" # a private Postgres; for your own, write url = \"postgres://...\"".to_owned(),
            |url| format!("url = {}", quoted(url)),
        ),
        public_url = public_url.as_ref().map_or_else(
            || "# public_url = \"https://hooks.example.com\"".to_owned(),
            |url| format!("public_url = {}", quoted(url.as_str())),
        ),
        store = if store.contains('.') { quoted(store) } else { store.clone() },
        validate_url = quoted(validate_url.as_str()),
        products = if products.is_empty() {
            "# products = [12, \"pro\"] # if the store sells other products too; or \"all\"".to_owned()
        } else {
            format!("products = {}", toml::Value::from(products.clone()))
        },
        secret_file = quoted(secret_file),
        client_domain = quoted(client_domain),
        installation_id = quoted(&installation_id.clone().unwrap_or_else(|| uuid::Uuid::new_v4().to_string())),
    )
}

pub fn random_text() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("no random numbers: {error}"))?;
    Ok(hex::encode(bytes))
}

pub fn write_private(path: &Path, text: &str) -> Result<()> {
    File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
        .and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()))
        .with_context(|| format!("cannot write {}", path.display()))
}
