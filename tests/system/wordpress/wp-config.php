<?php

// The site's directory holds this tree, MariaDB's socket and the certificate.
define('DB_HOST', 'localhost:' . dirname(__DIR__) . '/mysql.sock');
define('DB_NAME', 'wordpress');
define('DB_USER', 'root');
define('DB_PASSWORD', '');
define('DB_CHARSET', 'utf8mb4');
define('WP_HOME', getenv('SITE_URL'));
define('WP_SITEURL', WP_HOME);
define('DISABLE_WP_CRON', true);
define('WP_HTTP_BLOCK_EXTERNAL', true);
define('WP_ACCESSIBLE_HOSTS', '127.0.0.1');
define('ENTITLED_WEBHOOK_SECRET', getenv('WEBHOOK_SECRET'));
$table_prefix = 'wp_';
$_SERVER['HTTPS'] = 'on';
$_SERVER['HTTP_HOST'] ??= '127.0.0.1';

require_once ABSPATH . 'wp-settings.php';
