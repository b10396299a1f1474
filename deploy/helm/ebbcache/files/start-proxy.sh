#!/bin/sh
# twemproxy takes the password only from its configuration file, so that is put together in memory.
# Of several passwords it gets the first.
cat config/nutcracker.yml >run/nutcracker.yml
if [ -e secret/password ]; then
    printf "  redis_auth: '%s'\n" "$(tr '\r' '\n' <secret/password | grep -m1 . | sed "s/'/''/g")" >>run/nutcracker.yml
fi
# Without --output, Debian's build wants a file in /var/log.
exec nutcracker --conf-file=run/nutcracker.yml --stats-addr=127.0.0.1 --output=
