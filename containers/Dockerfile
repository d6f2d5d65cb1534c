# One recipe for every cell. `jaxproof.matrix.images` supplies the context, and no network.
ARG BASE
FROM ${BASE}
ARG PYTHON

# HOME and USER serve any `--user`, including one that /etc/passwd doesn't know.
ENV PATH=/opt/jaxproof/bin:/usr/local/bin:/usr/bin:/bin \
    SITE_PACKAGES=/opt/jaxproof/lib/python${PYTHON}/site-packages \
    HOME=/tmp \
    USER=jaxproof \
    LANG=C.UTF-8 \
    PYTHONSAFEPATH=1 \
    PYTHONUNBUFFERED=1

# The venv hides whatever packages the base has.
RUN python3 -m venv --without-pip /opt/jaxproof \
    && printf '#!/bin/sh\nexec /opt/jaxproof/bin/python -m jaxproof "$@"\n' > /opt/jaxproof/bin/jaxproof \
    && chmod 755 /opt/jaxproof/bin/jaxproof \
    && echo 'jaxproof:x:1000:1000::/tmp:/bin/sh' >> /etc/passwd \
    && echo 'jaxproof:x:1000:' >> /etc/group \
    && install -d -m 1777 /work
WORKDIR /work
CMD ["jaxproof", "--help"]

# The lock's wheels, which the host has fetched, checked against their hashes and unpacked. The
# image's user can't write bytecode, so it is compiled now, except for code that we never import.
COPY packages ${SITE_PACKAGES}
RUN python -W ignore -m compileall -q -j 0 --invalidation-mode unchecked-hash \
    -x '/tests/|/transformers/models/[^/]*/(modeling|modular|image|processing)_' "${SITE_PACKAGES}"
USER 1000:1000

# jaxproof itself goes on in a second build, whose whole Dockerfile is `FROM` this image. A change
# of source then sends the engine one megabyte, and not the packages again.
ONBUILD COPY source ${SITE_PACKAGES}
