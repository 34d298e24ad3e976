hosts: ["${URL}"]
secrets: [HOME_ASSISTANT_TOKEN]
settings:
  URL: {description: "Home Assistant's address, such as http://192.168.1.20:8123"}
tools:
  states:
    description: "List smart home devices and sensors in Home Assistant with their ids and states: lights, switches, thermostats, doors, locks."
    command: python3 home_assistant.py states
    parameters:
      type: object
      properties:
        domain: {type: string, description: "Such as light or sensor"}
        search: {type: string, description: "Words that must all be in the id, name or device class"}
        state: {type: string, description: "Such as on or unavailable"}
  entity:
    description: "Read the state and attributes of one smart home device or sensor in Home Assistant."
    command: python3 home_assistant.py entity
    parameters:
      type: object
      properties:
        entity_id: {type: string, description: "Such as climate.hall"}
      required: [entity_id]
  call_service:
    description: "Control the smart home with a Home Assistant service: turn a light or switch on or off, set the heating, lock a door, run a scene."
    command: python3 home_assistant.py call_service
    parameters:
      type: object
      properties:
        domain: {type: string, description: "Such as light"}
        service: {type: string, description: "Such as turn_on"}
        data: {type: object, description: "The target, such as entity_id or area_id, and the service's fields"}
        return_response: {type: boolean, description: "Only for a service that returns data"}
      required: [domain, service]
