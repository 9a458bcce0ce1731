/* Preloaded into the daemon. It fails writes under FAULT_ROOT, and keeps a copy of what was really synced.

   FAULT_NTH     fail that write or sync, once
   FAULT_COUNT   a file that gains a byte with each of them
   FAULT_SWITCH  fail them all while this file exists, with the errno that is its size
   FAULT_SYNCED  a folder for the synced content of each file and the synced names of each folder, by inode */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int watched(int fd, char *path) {
    char link[64], *root = getenv("FAULT_ROOT");
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, PATH_MAX - 1);
    path[length < 0 ? 0 : length] = 0;
    return root && !strncmp(path, root, strlen(root));
}

static int fails(int fd) {
    static long count;
    char path[PATH_MAX], *value;
    struct stat status;
    if (!watched(fd, path)) return 0;
    if ((value = getenv("FAULT_COUNT"))) {
        int tally = open(value, O_WRONLY | O_CREAT | O_APPEND, 0600);
        syscall(SYS_write, tally, ".", 1);
        close(tally);
    }
    if ((value = getenv("FAULT_SWITCH")) && !stat(value, &status) && status.st_size) return errno = status.st_size;
    if ((value = getenv("FAULT_NTH")) && __sync_add_and_fetch(&count, 1) == atol(value)) return errno = EIO;
    return 0;
}

static void remember(int fd) {
    char path[PATH_MAX], copy[PATH_MAX], part[PATH_MAX + 16], *folder = getenv("FAULT_SYNCED");
    struct stat status;
    if (!folder || !watched(fd, path) || fstat(fd, &status)) return;
    snprintf(copy, sizeof copy, "%s/%lu", folder, status.st_ino);
    snprintf(part, sizeof part, "%s.%ld", copy, syscall(SYS_gettid));
    int target = open(part, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (S_ISDIR(status.st_mode)) {
        DIR *listing = opendir(path);
        for (struct dirent *entry; (entry = readdir(listing));) dprintf(target, "%s\n", entry->d_name);
        closedir(listing);
    } else {
        /* Closing a second descriptor would drop SQLite's locks, so its own is read. */
        for (off_t offset = 0; sendfile(target, fd, &offset, 1 << 30) > 0;) continue;
        char keep[PATH_MAX + 16];
        snprintf(keep, sizeof keep, "%s.keep", copy);
        if (link(path, keep)) errno = 0; /* so that no other file ever gets this inode */
    }
    close(target);
    rename(part, copy);
}

ssize_t write(int fd, const void *data, size_t size) { return fails(fd) ? -1 : syscall(SYS_write, fd, data, size); }

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t at) {
    return fails(fd) ? -1 : syscall(SYS_pwrite64, fd, data, size, at);
}

ssize_t pwrite(int fd, const void *data, size_t size, off_t at) { return pwrite64(fd, data, size, at); }

int fsync(int fd) {
    if (fails(fd)) return -1;
    remember(fd);
    return syscall(SYS_fsync, fd);
}

int fdatasync(int fd) { return fsync(fd); }
