<?php

/**
 * Plugin Name: WooNooW stand-in
 * Description: Sends WooNooW's three documented webhooks, and serves validate and activate from a table. For tests only.
 */

function stand_in_send(string $event, array $data): void
{
    $settings = apply_filters('woonoow_license_webhook_settings', [
        'url' => esc_url_raw(get_option('woonoow_license_webhook_url')),
        'secret' => get_option('woonoow_license_webhook_secret'),
    ]);
    $id = wp_generate_uuid4();
    $body = wp_json_encode([
        'event_id' => $id,
        'event' => $event,
        'timestamp' => gmdate(DATE_RFC3339),
        'data' => $data,
        'authoritative_validation_url' => rest_url('woonoow/v1/licenses/validate'),
    ]);
    $response = wp_remote_post($settings['url'], [
        'timeout' => 10,
        'body' => $body,
        'headers' => [
            'Content-Type' => 'application/json',
            'X-Woonoow-Event-Id' => $id,
            'X-Woonoow-Signature' => 'sha256=' . hash_hmac('sha256', $body, $settings['secret']),
        ],
    ]);
    $attempt = ['event_id' => $id, 'status' => wp_remote_retrieve_response_code($response)];
    update_option('woonoow_license_webhook_delivery_log', [$attempt, ...get_option('woonoow_license_webhook_delivery_log', [])]);
}

function stand_in_validate(WP_REST_Request $request): WP_Error|array
{
    global $wpdb;
    $limit = get_option('stand_in_calls_a_second');
    $counter = 'stand_in_calls_' . time();
    if ($limit && set_transient($counter, $calls = get_transient($counter) + 1, 60) && $calls > $limit) {
        return new WP_Error('too_many_requests', 'Slow down.', ['status' => 403]);
    }
    $license = $wpdb->get_row($wpdb->prepare(
        'SELECT * FROM wp_woonoow_licenses WHERE license_key = %s AND domain = %s',
        $request['license_key'],
        $request['domain'],
    ));
    if (!$license) {
        return new WP_Error('invalid_license', "No license {$request['license_key']}.", ['status' => 404]);
    }
    if ($license->status === 'lapsed') {
        return new WP_Error('license_expired', 'Renew in your account.', ['status' => 403]);
    }
    return [
        'product_id' => $license->product_id,
        'valid' => $license->status === 'active',
        'status' => $license->status,
        'expires_at' => $license->expires_at,
        'entitlements' => json_decode($license->entitlements),
    ];
}

/** A license has one activation. */
function stand_in_activate(WP_REST_Request $request): WP_Error|array
{
    global $wpdb;
    $unused = ['license_key' => $request['license_key'], 'domain' => ''];
    if (!$wpdb->update('wp_woonoow_licenses', ['domain' => $request['domain']], $unused)) {
        return new WP_Error('activation_limit_reached', 'No activation is left.', ['status' => 400]);
    }
    return ['success' => true, 'license_key' => $request['license_key'], 'status' => 'active'];
}

register_activation_hook(__FILE__, function (): void {
    global $wpdb;
    $wpdb->query("CREATE TABLE IF NOT EXISTS wp_woonoow_licenses (
        id bigint PRIMARY KEY,
        subscription_id bigint NOT NULL,
        product_id bigint NOT NULL DEFAULT 12,
        license_key varchar(64) NOT NULL,
        domain varchar(255) NOT NULL DEFAULT 'app.example.com',
        status varchar(20) NOT NULL DEFAULT 'active',
        entitlements varchar(255) NOT NULL DEFAULT '[]',
        expires_at datetime NOT NULL DEFAULT '0000-00-00 00:00:00'
    )");
});

foreach (['validate', 'activate'] as $route) {
    add_action('rest_api_init', fn () => register_rest_route('woonoow/v1', "/licenses/$route", [
        'methods' => 'POST',
        'callback' => "stand_in_$route",
        'permission_callback' => '__return_true',
        'args' => array_fill_keys(['license_key', 'domain', 'installation_id'], ['required' => true]),
    ]));
}
add_action('woonoow/license/renewed', fn (array $data) => stand_in_send('license.renewed', $data));
add_action('woonoow/license/revoked', fn (array $data) => stand_in_send('license.revoked', $data));
add_action('woonoow/subscription/status_changed', fn (array $data) => stand_in_send('subscription.status_changed', $data));
