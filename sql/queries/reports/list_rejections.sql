SELECT store, reason, count, last_at, named_store FROM entitled.rejections ORDER BY last_at DESC
