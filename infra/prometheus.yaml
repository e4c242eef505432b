scrape_configs:
  - job_name: greenroom
    scrape_interval: 15s
    dns_sd_configs:  # a name has an address for each replica
      - names: [gateway, storage, quantizer, deployer, stress-checker, scorer, trainer]
        type: A
        port: 9464
