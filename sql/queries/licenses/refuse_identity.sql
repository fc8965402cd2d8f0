SELECT entitled.refuse_identity($license, $generation, $began, $action,
    by_settings => $by_settings, inactive => $inactive)
