SELECT entitled.end_activation($license, $began, $result::jsonb, $approval::jsonb, $token)
