# One recipe for every cell. `jaxproof.matrix.images` applies it twice, with no network:
#
#   LAYER=packages  on the base: the lock's wheels, which the host has fetched and hash-checked
#   LAYER=source    on that: jaxproof itself
#
# So a change of source sends the engine one megabyte, and not the packages again.
ARG PARENT
FROM ${PARENT}
ARG LAYER
USER root

COPY ${LAYER} /opt/jaxproof/${LAYER}

# The venv hides whatever packages the base has. Bytecode is compiled now, because the user that
# runs the image can't write it later.
RUN set -eu; \
    cd /opt/jaxproof; \
    if [ ! -d venv ]; then \
        python3 -m venv --without-pip venv; \
        printf '#!/bin/sh\nexec /opt/jaxproof/venv/bin/python -m jaxproof "$@"\n' > venv/bin/jaxproof; \
        chmod 755 venv/bin/jaxproof; \
        echo 'jaxproof:x:1000:1000::/tmp:/bin/sh' >> /etc/passwd; \
        echo 'jaxproof:x:1000:' >> /etc/group; \
        install -d -m 1777 /work; \
    fi; \
    echo "/opt/jaxproof/${LAYER}" > "$(echo venv/lib/python3*/site-packages)/${LAYER}.pth"; \
    venv/bin/python -W ignore -m compileall -q -j 0 --invalidation-mode unchecked-hash \
        -x '/tests?/|/modeling_[^/]*$' "${LAYER}"

# HOME and USER serve any `--user`, including one that /etc/passwd doesn't know.
ENV PATH=/opt/jaxproof/venv/bin:/usr/local/bin:/usr/bin:/bin \
    HOME=/tmp \
    USER=jaxproof \
    LANG=C.UTF-8 \
    PYTHONSAFEPATH=1 \
    PYTHONUNBUFFERED=1
USER 1000:1000
WORKDIR /work
CMD ["jaxproof", "--help"]
