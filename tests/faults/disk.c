// Preloaded into a daemon by disk.py. Files in the folder CONTROLS say how fsync and fdatasync behave.
#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int sync_when_allowed(long call, int descriptor) {
    if (access(CONTROLS "/slow", F_OK) == 0) {
        usleep(20000);
    }
    while (access(CONTROLS "/hung", F_OK) == 0) {
        close(open(CONTROLS "/waiting", O_CREAT | O_WRONLY, 0600));
        usleep(10000);
    }
    return syscall(call, descriptor);
}

int fsync(int descriptor) { return sync_when_allowed(SYS_fsync, descriptor); }

int fdatasync(int descriptor) { return sync_when_allowed(SYS_fdatasync, descriptor); }
