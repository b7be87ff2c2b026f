package upload

import "golang.org/x/sys/unix"

// mapPopulate has mmap itself wait for the disk. Go's scheduler works around a system call that blocks, but not a page fault.
const mapPopulate = unix.MAP_POPULATE
