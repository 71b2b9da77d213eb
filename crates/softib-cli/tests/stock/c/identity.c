/* Prints what each of libc's interfaces says of the host in argv[1], and of this host. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <assert.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

static const char *text(const struct sockaddr *address)
{
	return inet_ntoa(((const struct sockaddr_in *)address)->sin_addr);
}

static void look_up(const char *host)
{
	struct addrinfo *found, hints = {.ai_flags = AI_CANONNAME, .ai_family = AF_INET};
	assert(getaddrinfo(host, "7", &hints, &found) == 0);
	printf("getaddrinfo %s %s\n", found->ai_canonname, text(found->ai_addr));
	struct hostent *entry = gethostbyname(host);
	printf("gethostbyname %s %s\n", entry->h_name, inet_ntoa(*(struct in_addr *)entry->h_addr));
	char name[64];
	assert(getnameinfo(found->ai_addr, found->ai_addrlen, name, sizeof name, NULL, 0, 0) == 0);
	printf("getnameinfo %s\n", name);
	struct in_addr address = ((struct sockaddr_in *)found->ai_addr)->sin_addr;
	entry = gethostbyaddr(&address, sizeof address, AF_INET);
	assert(strcmp(entry->h_name, name) == 0 && memcmp(entry->h_addr, &address, sizeof address) == 0);
	assert(memcmp(gethostbyname2(host, AF_INET)->h_addr, &address, sizeof address) == 0);
	struct gaicb lookup = {host, "7", &hints}, *lookups = &lookup;
	assert(getaddrinfo_a(GAI_WAIT, &lookups, 1, NULL) == 0 && gai_error(&lookup) == 0);
	assert(memcmp(lookup.ar_result->ai_addr, found->ai_addr, found->ai_addrlen) == 0);
	freeaddrinfo(found);
}

static void list_interfaces(void)
{
	struct ifaddrs *list;
	assert(getifaddrs(&list) == 0);
	printf("getifaddrs");
	for (struct ifaddrs *entry = list; entry; entry = entry->ifa_next)
		if (entry->ifa_addr->sa_family == AF_INET)
			printf(" %s %s", entry->ifa_name, text(entry->ifa_addr));
	struct if_nameindex *names = if_nameindex(), *named = names;
	for (struct ifaddrs *entry = list; entry->ifa_addr->sa_family == AF_PACKET; entry = entry->ifa_next)
		assert(strcmp(named++->if_name, entry->ifa_name) == 0);
	assert(named > names && !named->if_index);
	if_freenameindex(names);
	freeifaddrs(list);

	struct ifreq requests[8];
	struct ifconf all = {sizeof requests, .ifc_req = requests};
	int fd = socket(AF_INET, SOCK_DGRAM, 0);
	assert(ioctl(fd, SIOCGIFCONF, &all) == 0);
	printf("\nSIOCGIFCONF");
	for (struct ifreq *one = requests; one < requests + all.ifc_len / sizeof *one; one++) {
		char name[IF_NAMESIZE];
		assert(ioctl(fd, SIOCGIFINDEX, one) == 0 && if_indextoname(one->ifr_ifindex, name));
		assert(strcmp(name, one->ifr_name) == 0 && if_nametoindex(name) == one->ifr_ifindex);
		assert(ioctl(fd, SIOCGIFFLAGS, one) == 0 && one->ifr_flags & IFF_UP);
		assert(ioctl(fd, SIOCGIFADDR, one) == 0);
		printf(" %s %s", name, text(&one->ifr_addr));
	}
	printf("\n");
}

int main(int argc, char **argv)
{
	look_up(argv[1]);
	list_interfaces();
	return 0;
}
