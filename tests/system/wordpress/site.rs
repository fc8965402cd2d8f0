//! Debian's WordPress on MariaDB and PHP's own server, behind nginx for TLS.

use crate::support::process::{Running, output};
use crate::support::simulator::Certificates;
use crate::support::world::SECRET;
use crate::support::{eventually, free_port};
use std::fs;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use tempfile::TempDir;

pub const PLUGIN: &str = "stand-in.php";

/// Unpacked, not installed, since the package would bring Apache.
static PACKAGE: LazyLock<TempDir> = LazyLock::new(|| {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let download = "apt-get download -qq wordpress && dpkg -x wordpress_*.deb .";
    output(Command::new("sh").args(["-c", download]).current_dir(directory.path()));
    directory
});

pub struct Site {
    pub url: String,
    /// For the store's `ca_file`.
    pub authority: String,
    servers: Vec<Running>,
    directory: TempDir,
}

impl Site {
    /// Installed, with pretty permalinks and the stand-in plugin active.
    pub fn start() -> Self {
        let Certificates { authority, certificate, key } = Certificates::generate().unwrap();
        let (tls_port, php_port) = (free_port(), free_port());
        let url = format!("https://127.0.0.1:{tls_port}");
        let mut site = Self { url, authority, servers: Vec::new(), directory: tempfile::tempdir().unwrap() };
        output(site.command("cp -a").arg(PACKAGE.path().join("usr/share/wordpress")).arg("."));
        site.write("wordpress/wp-config.php", include_str!("wp-config.php"));
        site.write(&format!("wordpress/wp-content/plugins/{PLUGIN}"), include_str!("stand-in.php"));
        site.write("site.pem", &(certificate + &key));
        let nginx = include_str!("nginx.conf").replace("TLS_PORT", &tls_port.to_string());
        site.write("nginx.conf", &nginx.replace("PHP_PORT", &php_port.to_string()));

        let home = site.directory.path().display().to_string();
        // A MariaDB that starts deletes every temporary table in its `tmpdir`, another server's too.
        let storage =
            format!("--no-defaults --user=root --datadir={home}/mysql --tmpdir={home} --innodb-log-file-size=4M");
        output(&mut site.command(&format!("mariadb-install-db {storage} --auth-root-authentication-method=normal")));
        site.serve(&format!("/usr/sbin/mariadbd {storage} --skip-networking --socket={home}/mysql.sock"));
        site.serve(&format!("php -S 127.0.0.1:{php_port} -t wordpress"));
        site.serve(&format!("/usr/sbin/nginx -e stderr -c nginx.conf -p {home}"));
        eventually("the site's servers listen", || {
            UnixStream::connect(site.path("mysql.sock")).is_ok()
                && [tls_port, php_port].iter().all(|&port| TcpStream::connect(("127.0.0.1", port)).is_ok())
        });
        output(site.command("mariadb --no-defaults --socket=mysql.sock -u root -e").arg("CREATE DATABASE wordpress"));
        output(site.command("php -r").arg(
            "define('WP_INSTALLING', true); function wp_new_blog_notification() {} require 'wordpress/wp-load.php';
             require ABSPATH . 'wp-admin/includes/upgrade.php'; wp_install('Shop', 'admin', 'admin@shop.example', false);",
        ));
        site.php(&format!("$wp_rewrite->set_permalink_structure('/%postname%/'); activate_plugin('{PLUGIN}');"));
        site
    }

    /// Runs code inside WordPress, and returns what it prints.
    #[track_caller]
    pub fn php(&self, code: &str) -> String {
        let load = "require 'wordpress/wp-load.php'; require_once ABSPATH . 'wp-admin/includes/plugin.php';";
        output(self.command("php -r").arg(format!("{load} {code}")))
    }

    #[track_caller]
    pub fn sql(&self, statement: &str) {
        assert_eq!(self.php(&format!("$wpdb->query(\"{statement}\"); echo $wpdb->last_error;")), "");
    }

    /// In the site's directory, with the short PATH that cron gives.
    #[track_caller]
    pub fn as_cron(&self, script: &str) {
        output(self.command("bash -ec").arg(script).env("PATH", "/usr/bin:/bin"));
    }

    /// What `wp db query --raw` prints into a pipe.
    pub fn query(&self, statement: &str) -> String {
        output(
            self.command("mariadb --no-defaults --socket=mysql.sock -u root --batch --raw wordpress -e").arg(statement),
        )
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    /// `words` are split at spaces.
    fn command(&self, words: &str) -> Command {
        let mut words = words.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.directory.path()).env("SITE_URL", &self.url).env("WEBHOOK_SECRET", SECRET);
        command
    }

    fn serve(&mut self, words: &str) {
        let server = self.command(words).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        self.servers.push(Running(server.expect(words)));
    }
}
