FROM ${BASE_IMAGE}
# For another package index, pass these with --build-arg. An image's history keeps them, so leave passwords out.
ARG PIP_INDEX_URL
ARG PIP_EXTRA_INDEX_URL
ARG PIP_TRUSTED_HOST
USER 0:0
COPY build.py request.json /opt/env/build/
RUN ["python3", "-I", "/opt/env/build/build.py", "/opt/env/build/request.json"]
USER 65534:65534
