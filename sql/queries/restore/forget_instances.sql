-- The instances that ran when the backup was made do not run now.
UPDATE entitled.instances SET stopped = true
