// A forked child closes the device's sockets. It cannot serve them, and they
// would keep their ports and connections after the parent has gone.
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "shim.h"

// MARK_SIGNAL is markSignal of internal/link/poller.
#define MARK_SIGNAL 32
#define ABSTRACT_PREFIX "\0weft/"

// close_members closes the sockets in an epoll set.
static void close_members(int set)
{
	char line[256];

	snprintf(line, sizeof line, "/proc/self/fdinfo/%d", set);
	FILE *info = fopen(line, "re");
	if (!info)
		return;
	while (fgets(line, sizeof line, info)) {
		unsigned long inode;
		struct stat file;
		int fd;

		// The set is the parent's too, so it may name descriptors that are newer than the fork.
		if (sscanf(line, "tfd: %d events: %*x data: %*x pos:%*d ino:%lx", &fd, &inode) == 2 &&
		    !fstat(fd, &file) && file.st_ino == inode && S_ISSOCK(file.st_mode))
			close(fd);
	}
	fclose(info);
}

// is_wefts knows the sockets that the device polls itself by their mark, and those that stand for a claim by their name.
static bool is_wefts(int fd)
{
	struct sockaddr_un bound = {0};
	socklen_t size = sizeof bound;

	if (getsockname(fd, (struct sockaddr *)&bound, &size))
		return false;
	return fcntl(fd, F_GETSIG) == MARK_SIGNAL ||
	       (bound.sun_family == AF_UNIX && !memcmp(bound.sun_path, ABSTRACT_PREFIX, sizeof ABSTRACT_PREFIX - 1));
}

void close_inherited(int poller)
{
	// The set comes first: the parent marks a socket before it takes it out, and the mark is shared.
	close_members(poller);

	DIR *all = opendir("/proc/self/fd");
	if (!all)
		return;
	for (struct dirent *entry; (entry = readdir(all));)
		if (entry->d_name[0] != '.' && is_wefts(atoi(entry->d_name)))
			close(atoi(entry->d_name));
	closedir(all);
}
