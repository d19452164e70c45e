/* An LD_PRELOAD library that logs each fsync to standard error. mapsmith renames by a direct system
   call, so a directory's line says whether the file that was synced last has left its path. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int descriptor) {
  static char file_path[4096];
  static unsigned long file_inode;
  char link[64], path[sizeof file_path] = {0};
  struct stat status;
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  if (readlink(link, path, sizeof path - 1) < 0 || fstat(descriptor, &status) != 0) return -1;
  if (S_ISDIR(status.st_mode)) {
    const char *order = access(file_path, F_OK) == 0 ? "before" : "after";
    dprintf(2, "fsync %s %s the rename of synced inode %lu\n", path, order, file_inode);
  } else {
    strcpy(file_path, path);
    file_inode = status.st_ino;
    dprintf(2, "fsync %s\n", path);
  }
  return syscall(SYS_fsync, descriptor);
}
