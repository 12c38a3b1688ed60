"""ResourceQuotas and ElasticQuotas: holding pods back, letting them go, and saying what is used."""
