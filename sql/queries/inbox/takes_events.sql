SELECT entitled.inbox_takes_events()
