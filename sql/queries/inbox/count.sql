SELECT count(*) FROM (SELECT FROM matching LIMIT $limit) some_
