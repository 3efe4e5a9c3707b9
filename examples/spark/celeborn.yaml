# Keeps the shuffle data of each Spark job that says `shuffle: celeborn`. Set CELEBORN_HOME first.
#   muster run -d celeborn.yaml && muster services celeborn --wait
name: celeborn
framework: celeborn
resources: {cpu: 1, memory: 2Gi}
