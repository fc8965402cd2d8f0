SELECT entitled.assume_restore()
