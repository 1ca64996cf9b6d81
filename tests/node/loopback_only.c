/* Orthanc and torchrun have no setting for the address that they listen on. Preloaded, this makes it 127.0.0.1. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>

int bind(int descriptor, const struct sockaddr *address, socklen_t length) {
    int (*real_bind)(int, const struct sockaddr *, socklen_t) = dlsym(RTLD_NEXT, "bind");
    if (address->sa_family == AF_INET)
        inet_pton(AF_INET, "127.0.0.1", &((struct sockaddr_in *)address)->sin_addr);
    if (address->sa_family == AF_INET6)
        inet_pton(AF_INET6, "::ffff:127.0.0.1", &((struct sockaddr_in6 *)address)->sin6_addr);
    return real_bind(descriptor, address, length);
}
