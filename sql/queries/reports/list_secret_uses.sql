SELECT store, secret, last_signed_at FROM entitled.secret_uses
