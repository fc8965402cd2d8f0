SELECT * FROM entitled.begin_activation($license, $generation, $identity, $began, $lease)
