SELECT store, reason, count, last_at FROM entitled.rejections ORDER BY last_at DESC
